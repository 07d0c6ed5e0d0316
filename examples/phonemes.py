"""Spelling to phonemes: a pretrained GRU decoder on a stream.

pip install --no-deps g2p-en  # Apache-2.0; only its weights are read
python examples/phonemes.py pi.local raspberry neon
"""

import sys
from importlib.metadata import distribution

import numpy as np

import neonrpc

VOWELS = ["AA", "AE", "AH", "AO", "AW", "AY", "EH", "ER", "EY", "IH", "IY", "OW", "OY", "UH", "UW"]
CONSONANTS = [*"BDFGKLMNPRSTVWYZ", "CH", "DH", "HH", "JH", "NG", "SH", "TH", "ZH"]
PHONEMES = sorted([*CONSONANTS, "UW", *(vowel + stress for vowel in VOWELS for stress in "012")])
END_OF_WORD, FIRST_LETTER = 2, 3
START, STOP, FIRST_PHONEME = 2, 3, 4

if len(sys.argv) < 2:
    sys.exit(__doc__)
target, *words = sys.argv[1:]
weights = dict(np.load(str(distribution("g2p-en").locate_file("g2p_en/checkpoint20.npz"))))


def gru(side: str) -> neonrpc.GRU:
    arrays = (weights[f"{side}_{name}"] for name in ("w_ih", "w_hh", "b_ih", "b_hh"))
    return neonrpc.GRU(*arrays, gate_order="rzn", reset_after=True)


with neonrpc.connect(target) as device:
    encoder = device.load(gru("enc"))
    decoder = device.load(
        neonrpc.Sequential(gru("dec"), neonrpc.Dense(weights["fc_w"], weights["fc_b"], layout="OI"))
    )
    for word in words:
        letters = [
            FIRST_LETTER + ord(letter) - ord("a") for letter in word.lower() if "a" <= letter <= "z"
        ]
        _, state = encoder(weights["enc_emb"][[*letters, END_OF_WORD]])
        symbol, spoken = START, []
        with decoder.stream([state]) as stream:
            for _ in range(40):
                symbol = int(stream.step(weights["dec_emb"][symbol]).argmax())
                if symbol == STOP:
                    break
                spoken.append(PHONEMES[symbol - FIRST_PHONEME])
        print(f"{word}: {' '.join(spoken)}")
