#!/bin/sh
# On the board: moves the models that have arrived into the folder. The folder itself is never
# replaced, since a running container would keep the old one.
set -eu
cd "$HOME/.config/neonrpc/models"
for file in *.[nN][eE][oO][nN][rR][pP][cC]; do
  if [ -e "$file" ] && [ ! -e ".arriving/$file" ]; then
    printf 'Kept %s, which is only on the board. To stop serving it, delete it from %s\n' "$file" "$PWD"
  fi
done
sync .arriving/*  # or a power cut could leave an empty file in a model's place
mv -f .arriving/* .
rmdir .arriving
