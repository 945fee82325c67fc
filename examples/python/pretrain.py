"""pretrain.py TEXT: trains a model from scratch on a file or a folder, and continues a prompt."""

import sys

import lapidary

run = lapidary.train(data=sys.argv[1], out="runs/pretrained")
print(run)
print(lapidary.generate(model=run["out"], prompt="The", max_tokens=60)["text"])
