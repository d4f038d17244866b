"""The Merkle tree of RFC 9162, section 2.1, over SHA-256. No I/O.

A proof is described as the spans of leaves whose roots make it up. One description serves the prover, who looks
those roots up, and the verifier, who learns from it on which side each one goes.
"""

from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import NamedTuple

EMPTY_ROOT = sha256().digest()


class MerkleNode(NamedTuple):
    """The root of the complete subtree over the 2**level leaves from `position << level`."""

    level: int
    position: int
    hash: bytes


def leaf_hash(data: bytes) -> bytes:
    return sha256(b"\x00" + data).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def root_of(subtrees: Sequence[bytes]) -> bytes:
    """Return the Merkle root over adjacent complete subtrees, given largest first."""
    root = subtrees[-1] if subtrees else EMPTY_ROOT
    for left in reversed(subtrees[:-1]):
        root = node_hash(left, root)
    return root


class Frontier:
    """The right edge of a Merkle tree: all that is needed to extend it, in logarithmic space."""

    def __init__(self, size: int = 0, subtrees: Iterable[bytes] = ()) -> None:
        self.size = size
        self._subtrees = list(subtrees)

    @property
    def root(self) -> bytes:
        return root_of(self._subtrees)

    def append(self, data: bytes) -> list[MerkleNode]:
        """Add a leaf to the Merkle tree. Return its node, and then the root of each subtree that it completes."""
        level, position, top = 0, self.size, leaf_hash(data)
        nodes = [MerkleNode(level, position, top)]
        while position & 1:
            level, position, top = level + 1, position >> 1, node_hash(self._subtrees.pop(), top)
            nodes.append(MerkleNode(level, position, top))
        self._subtrees.append(top)
        self.size += 1
        return nodes


def subtrees_of(span: range) -> list[tuple[int, int]]:
    """Split a span of leaves into complete subtrees, as (level, position), largest first."""
    start, found = span.start, []
    while start < span.stop:
        level = (span.stop - start).bit_length() - 1
        found.append((level, start >> level))
        start += 1 << level
    return found


def inclusion_spans(index: int, size: int) -> list[range]:
    """Return the ranges of leaves whose Merkle roots prove that leaf `index` is in a tree of `size` leaves.

    They are the leaf's siblings on the way up to the root.
    """
    span, siblings = range(size), []
    while span.stop - span.start > 1:
        left, right = _halves(span)
        span, sibling = (left, right) if index in left else (right, left)
        siblings.append(sibling)
    return siblings[::-1]


def consistency_spans(old: int, new: int) -> list[range]:
    """Return the ranges of leaves whose Merkle roots prove that a tree of `new` leaves extends one of `old`.

    First comes the largest subtree that ends the old tree, unless it is all of it, and then its siblings.
    """
    if old == 0:
        return []
    span, siblings = range(new), []
    while span.stop != old:
        left, right = _halves(span)
        span, sibling = (left, right) if old <= left.stop else (right, left)
        siblings.append(sibling)
    return ([span] if span.start else []) + siblings[::-1]


def proves_inclusion(data: bytes, index: int, size: int, proof: Sequence[bytes], root: bytes) -> bool:
    if not 0 <= index < size or len(proof) != len(spans := inclusion_spans(index, size)):
        return False
    top = leaf_hash(data)
    for span, sibling in zip(spans, proof, strict=True):
        top = node_hash(top, sibling) if span.start > index else node_hash(sibling, top)
    return top == root


def proves_consistency(old: int, old_root: bytes, new: int, new_root: bytes, proof: Sequence[bytes]) -> bool:
    if not 0 <= old <= new or len(proof) != len(spans := consistency_spans(old, new)):
        return False
    if old == 0:
        return old_root == EMPTY_ROOT
    steps = list(zip(spans, proof, strict=True))
    before = after = steps.pop(0)[1] if steps and spans[0].stop == old else old_root
    for span, sibling in steps:
        if span.start >= old:
            after = node_hash(after, sibling)
        else:
            before, after = node_hash(sibling, before), node_hash(sibling, after)
    return (before, after) == (old_root, new_root)


def _halves(span: range) -> tuple[range, range]:
    """Split a range of Merkle leaves into left and right subtrees, at the largest power of two below its length."""
    middle = span.start + (1 << (span.stop - span.start - 1).bit_length() - 1)
    return range(span.start, middle), range(middle, span.stop)
