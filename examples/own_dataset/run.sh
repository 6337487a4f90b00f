#!/usr/bin/env bash
# Build a dataset with an operator and a restoration method of your own, collect votes, extend the
# dataset and train on it.
#
#     bash run.sh PHOTOS [PORT]
set -euo pipefail
here=$(dirname "$0") photos=$1 port=${2:-8000}

bapps build "$here/manifest.toml" --photos "$photos" -o mine --no-validate

# People would open the printed link. Here a script votes, so its votes are collected as a model's.
bapps study serve mine --port "$port" --votes 1 &
server=$!
trap 'kill $server' EXIT
curl -s -o /dev/null --retry 60 --retry-delay 1 --retry-connrefused "http://127.0.0.1:$port/"
python "$here/scripted_voter.py" "http://127.0.0.1:$port"
bapps study collect mine --labels model:scripted

# The judged rows keep their ids, pixels and labels.
bapps build "$here/manifest.toml" --photos "$photos" -o mine --scale 2 --no-validate

bapps train mine --labels model:scripted --backbone mini --mode lin -o mine.safetensors
bapps eval mine --labels model:scripted --only '2afc/val/*' -m mini mine.safetensors
