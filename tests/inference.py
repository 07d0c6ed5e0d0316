"""Calls through NVIDIA's client for the Open Inference Protocol."""

import numpy as np
from tritonclient import grpc as triton


def infer(client, model, inputs, **options):
    """An input that is `bytes` goes as BYTES."""
    tensors = []
    for name, x in inputs.items():
        array = np.array([x], object) if isinstance(x, bytes) else x
        tensors.append(triton.InferInput(name, array.shape, triton.np_to_triton_dtype(array.dtype)))
        tensors[-1].set_data_from_numpy(array)
    result = client.infer(model, tensors, **options)
    return {y.name: result.as_numpy(y.name) for y in result.get_response().outputs}
