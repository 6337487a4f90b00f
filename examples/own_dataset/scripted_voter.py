"""Stands in for a person at a study's address: always picks the side with the smaller error."""

import base64
import sys

import numpy as np
import requests

address, http = sys.argv[1], requests.Session()
state = http.post(f"{address}/api/join", json={"participant": "script", "consent": True}).json()
http.headers["Authorization"] = f"Bearer {state['token']}"
while trial := state["trial"]:
    seen = {k: np.frombuffer(base64.b64decode(v), np.uint8) for k, v in trial["patches"].items()}
    error = {k: abs(seen[k] - seen["reference"].astype(int)).sum() for k in ("left", "right")}
    vote = {"trial": trial["number"], "answer": min(error, key=error.get)}
    state = http.post(f"{address}/api/vote", json=vote).json()
