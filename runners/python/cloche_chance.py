"""Gives each copy of an interpreter its own random numbers, unless the code has set a seed."""

import functools
import os
import sys
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

MOST_ENTROPIES = 100_000

_unseeded: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
_entropies: dict[int, None] = {}  # Those that numpy drew for generators that were given no seed.


def adapt(module: ModuleType) -> None:
    """To be called as soon as `random` or `numpy.random` has been imported."""
    _watch_random(module) if module.__name__ == "random" else _watch_numpy(module)


def reseed() -> None:
    for generator in list(_unseeded.values()):
        generator.seed()
    if _entropies:
        _reseed_numpy()
    if ssl := sys.modules.get("_ssl"):
        ssl.RAND_add(os.urandom(32), 32)
    # It has an OpenSSL of its own.
    if bindings := sys.modules.get("cryptography.hazmat.bindings._rust"):
        bindings._openssl.lib.RAND_add(os.urandom(32), 32, 32)


def _watched(setter: Callable[..., Any], generator: object = None) -> Callable[..., Any]:
    """For a function that sets a seed or a state. Without a `generator`, it is a method."""

    @functools.wraps(setter)
    def watched(*args: object, **keywords: object) -> object:
        outcome = setter(*args, **keywords)
        owner, *given = args if generator is None else (generator, *args)
        if [*given, *keywords.values(), None][0] is None:
            _unseeded[id(owner)] = owner
        else:
            _unseeded.pop(id(owner), None)
        return outcome

    return watched


def _watch_random(random: Any) -> None:
    if not hasattr(random, "_inst"):  # It is the code's own random.py.
        return
    for name in ("seed", "setstate"):
        setattr(random.Random, name, _watched(getattr(random.Random, name)))
        setattr(random, name, getattr(random._inst, name))
    _unseeded[id(random._inst)] = random._inst


def _watch_numpy(random: Any) -> None:
    class Global:
        seed = staticmethod(random.seed)

    for name in ("seed", "set_state"):
        setattr(random, name, _watched(getattr(random, name), Global))
    _unseeded[id(Global)] = Global

    draw = random.bit_generator.randbits

    def draw_and_note(bits: int) -> int:
        if len(_entropies) == MOST_ENTROPIES:
            del _entropies[next(iter(_entropies))]
        entropy: int = draw(bits)
        _entropies[entropy] = None
        return entropy

    random.bit_generator.randbits = draw_and_note


def _reseed_numpy() -> None:
    import gc

    random = sys.modules["numpy.random"]
    kinds = {random.PCG64, random.PCG64DXSM, random.MT19937, random.Philox, random.SFC64}
    for item in gc.get_objects():
        if type(item) in kinds:
            entropy = getattr(item._seed_seq, "entropy", None)
            if type(entropy) is int and entropy in _entropies:
                item.__init__()
