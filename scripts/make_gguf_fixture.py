#!/usr/bin/env python3
"""Records how the `gguf` package decodes the blocks of some exports. Needs that package.

The result, which that package writes, has each tensor's blocks as N, and its values as N.decoded.

    scripts/make_gguf_fixture.py q8_0.gguf q4_0.gguf --rows 1 --out tests/fixtures/blocks.gguf
"""

import argparse
from pathlib import Path

import gguf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("exports", type=Path, nargs="+")
    parser.add_argument("--rows", type=int, help="of each tensor; default: all")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()

    writer = gguf.GGUFWriter(args.out, "blocks")
    tensors = [tensor for path in args.exports for tensor in gguf.GGUFReader(path).tensors]
    for number, tensor in enumerate(tensors):
        if tensor.tensor_type.name in ("Q8_0", "Q4_0"):
            blocks = tensor.data[: args.rows]
            writer.add_tensor(f"{number}", blocks, raw_dtype=tensor.tensor_type)
            writer.add_tensor(f"{number}.decoded", gguf.dequantize(blocks, tensor.tensor_type))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
