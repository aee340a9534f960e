"""What the adapters tell a model about a step."""

from .._api.result import ExecResult
from .._api.text import shorten
from .._session.aio import AsyncSession


async def text_of_step(session: AsyncSession, result: ExecResult, max_chars: int) -> str:
    """Adds the session's background output, which the model has no other way to ask for."""
    late = await session.background_output()
    text = shorten((late.stdout + late.stderr).removesuffix("\n"), max_chars // 4)
    tail = f"\n[printed in the background]\n{text}" if text else ""
    return result.to_text(max(max_chars - len(tail), 0)) + tail
