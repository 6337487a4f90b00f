#!/usr/bin/env bash
# Publish a dataset. Then, as someone else, load it and regenerate it from the same photos.
#
#     hf auth login
#     bash publish_and_regenerate.sh PHOTOS user/name
set -euo pipefail
photos=$1 repo=$2

bapps build demo --photos "$photos" --scale 0.1 -o first --no-validate
bapps publish first "$repo"   # private, unless --public is given

python -c 'import sys, bapps; print(bapps.load(sys.argv[1], "2afc/val/*"))' "hf://datasets/$repo"
# Prints the same fingerprint, and fails if a pixel differs.
bapps build "hf://datasets/$repo" --photos "$photos" -o second --no-validate
