"""Gives each clone of an interpreter its own random numbers, unless the code has set a seed."""

import functools
import sys
import weakref
from collections.abc import Callable
from os import urandom
from types import ModuleType
from typing import Any

MOST_ENTROPIES = 100_000

_unseeded: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
_entropies: dict[int, None] = {}  # The entropy that numpy drew for unseeded generators.
_states: dict[int, None] = {}  # The hashes of states that were read from unseeded generators.


def adapt(module: ModuleType) -> None:
    """To be called as soon as `random` or `numpy.random` has been imported."""
    _watch_random(module) if module.__name__ == "random" else _watch_numpy(module)


def reseed() -> None:
    salt = urandom(32)
    for generator in list(_unseeded.values()):
        if hasattr(generator, "getstate"):  # Generators that were equal stay so.
            generator.seed(salt + repr(generator.getstate()).encode())
            _unseeded[id(generator)] = generator
        else:
            generator.seed()
    if _entropies:
        _reseed_numpy(salt)
    if ssl := sys.modules.get("_ssl"):
        ssl.RAND_add(urandom(32), 32)
    # The cryptography package has its own copy of OpenSSL.
    if bindings := sys.modules.get("cryptography.hazmat.bindings._rust"):
        bindings._openssl.lib.RAND_add(urandom(32), 32, 32)


def _remember(numbers: dict[int, None], number: int) -> int:
    if len(numbers) == MOST_ENTROPIES:
        del numbers[next(iter(numbers))]
    numbers[number] = None
    return number


def _watched(setter: Callable[..., Any], generator: object = None) -> Callable[..., Any]:
    """Wraps a function that sets a seed or a state. Without `generator`, `setter` is a method."""

    @functools.wraps(setter)
    def watched(*args: object, **keywords: object) -> object:
        outcome = setter(*args, **keywords)
        owner, *given = args if generator is None else (generator, *args)
        seed = [*given, *keywords.values(), None][0]
        if seed is None or (setter.__name__ == "setstate" and _hash_of(seed) in _states):
            _unseeded[id(owner)] = owner
        else:
            _unseeded.pop(id(owner), None)
        return outcome

    return watched


def _hash_of(state: Any) -> int:
    return hash(tuple(state[1]))


def _watch_random(random: Any) -> None:
    if not hasattr(random, "_inst"):  # This is a random.py of the user's, not the library's.
        return
    read_state = random.Random.getstate

    @functools.wraps(read_state)
    def getstate(self: object) -> object:
        """A copy, or a pickle, gets its state from here."""
        state = read_state(self)
        if id(self) in _unseeded:
            _remember(_states, _hash_of(state))
        return state

    random.Random.getstate = getstate
    for name in ("seed", "setstate"):
        setattr(random.Random, name, _watched(getattr(random.Random, name)))
    for name in ("seed", "setstate", "getstate"):
        setattr(random, name, getattr(random._inst, name))
    _unseeded[id(random._inst)] = random._inst


def _watch_numpy(random: Any) -> None:
    class Global:
        seed = staticmethod(random.seed)

    for name in ("seed", "set_state"):
        setattr(random, name, _watched(getattr(random, name), Global))
    _unseeded[id(Global)] = Global

    draw = random.bit_generator.randbits

    def draw_and_remember(bits: int) -> int:
        return _remember(_entropies, draw(bits))

    random.bit_generator.randbits = draw_and_remember


def _reseed_numpy(salt: bytes) -> None:
    import gc
    import hashlib

    random = sys.modules["numpy.random"]
    kinds = {random.PCG64, random.PCG64DXSM, random.MT19937, random.Philox, random.SFC64}

    def is_unseeded(sequence: object) -> bool:
        entropy = getattr(sequence, "entropy", None)
        return type(entropy) is int and entropy in _entropies

    for item in gc.get_objects():
        if type(item) in kinds and is_unseeded(item._seed_seq):
            item.__init__()
        elif type(item) is random.SeedSequence and is_unseeded(item):
            digest = hashlib.sha256(salt + str(item.entropy).encode()).digest()
            item.__init__(
                **item.state | {"entropy": _remember(_entropies, int.from_bytes(digest, "big"))}
            )
