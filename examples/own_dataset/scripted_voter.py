"""Stands in for people at a study's address: always picks the side with the smaller error."""

import base64
import itertools
import sys

import numpy as np
import requests

address = sys.argv[1]
for number in itertools.count():
    http = requests.Session()
    reply = http.post(f"{address}/api/join", json={"participant": f"s{number}", "consent": True})
    if reply.status_code == 409:  # No row wants another vote.
        break
    state = reply.json()
    http.headers["Authorization"] = f"Bearer {state['token']}"
    while trial := state["trial"]:
        patches = trial["patches"].items()
        seen = {k: np.frombuffer(base64.b64decode(v), np.uint8).astype(int) for k, v in patches}
        error = {k: abs(seen[k] - seen["reference"]).sum() for k in ("left", "right")}
        vote = {"trial": trial["number"], "answer": min(error, key=error.get)}
        state = http.post(f"{address}/api/vote", json=vote).json()
