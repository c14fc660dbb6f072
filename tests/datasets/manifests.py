"""Edits the manifest of a stored graph, as another program's writer would have written it."""

import json
import zlib


def rewrite_manifest(folder, change):
    """Keeps the manifest's own checksum right."""
    content = json.loads((folder / "graph.json").read_text())
    del content["crc32"]
    change(content)
    content["crc32"] = zlib.crc32(json.dumps(content, sort_keys=True).encode())
    (folder / "graph.json").write_text(json.dumps(content))


def bless(file):
    """Makes the manifest vouch for whatever an array's file holds now."""
    checksum = zlib.crc32(file.read_bytes())
    rewrite_manifest(file.parent, lambda m: m["arrays"][file.stem].update(crc32=checksum))
