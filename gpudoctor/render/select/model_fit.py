"""The answer of `select --model`: what the model takes, against what is free."""

import shutil
import textwrap

from gpudoctor.model.selection import Environment, ModelFit
from gpudoctor.model.sizes import format_size
from gpudoctor.render.text import plain


def headline(fit: ModelFit) -> str:
    needs, free = format_size(fit.total_bytes), format_size(fit.free_bytes or 0)
    return f"{fit.name} fits on {fit.place}: it needs {needs}, and {free} is free"


def report(fit: ModelFit) -> str:
    """A failure has its own first line, so only a model that fits gets one here."""
    lines = _wrapped(f"{headline(fit)}.", "") if fit.fits else []
    for label, value, detail in _rows(fit):
        lines += _wrapped(detail, f"  {label:<9}{value:>9}  ") or [f"  {label:<9}{value:>9}"]
    for title, items in (("What would fit:", fit.alternatives), ("Assumed:", fit.assumptions)):
        if items:
            lines += [title, *(line for item in items for line in _wrapped(item, "  - "))]
    return "\n".join(lines)


def _rows(fit: ModelFit) -> list[tuple[str, str, str]]:
    kind = ", ".join(filter(None, (_parameters(fit.parameters), fit.quantization)))
    rows = [
        ("Weights", format_size(fit.weights_bytes), kind),
        ("KV cache", format_size(fit.kv_cache_bytes), f"for {fit.context_tokens:,} tokens"),
        ("Overhead", format_size(fit.overhead_bytes), "working memory"),
        ("Total", format_size(fit.total_bytes), ""),
    ]
    if fit.free_bytes is not None:
        left = f"less {format_size(fit.reserve_bytes or 0)} for the driver (--reserve)"
        rows.append(("Free", format_size(fit.free_bytes), left if fit.reserve_bytes else ""))
    if fit.tokens_per_second:
        speed, reads = fit.tokens_per_second, format_size(fit.active_weights_bytes)
        why = f"tokens a second, by the passport: each reads {reads}"
        rows.append(("At most", f"{speed:,.0f}" if speed >= 10 else f"{speed:.2g}", why))
    elif fit.fits:
        rows.append(("Speed", "unknown", "`gpudoctor passport` measures its bound"))
    return rows


def _parameters(count: int | None) -> str | None:
    if not count:
        return None
    scale, word = (1e9, "billion") if count >= 1e9 else (1e6, "million")
    return f"{count / scale:,.1f}".removesuffix(".0") + f" {word} parameters"


def for_ollama(env: Environment, context: int | None, platform: str) -> str:
    """Say how the pin reaches ollama's server, which does not see this shell's variables."""
    env = env | ({"OLLAMA_CONTEXT_LENGTH": str(context)} if context else {})
    given = {name: plain(value) for name, value in env.items() if value is not None}
    if platform == "darwin":
        how = "If it runs as the app, run these and start the app again:"
        steps = [f'launchctl setenv {name} "{value}"' for name, value in given.items()]
    elif platform == "win32":
        how = "If it runs as the app, run these and start the app again:"
        steps = [f'setx {name} "{value}"' for name, value in given.items()]
    else:
        how = (
            "If systemd runs it, add these lines with `sudo systemctl edit ollama`, and then run "
            "`sudo systemctl restart ollama`:"
        )
        steps = ["[Service]", *(f'Environment="{name}={value}"' for name, value in given.items())]
        if unset := [name for name, value in env.items() if value is None]:
            steps.append(f"UnsetEnvironment={' '.join(unset)}")
    text = f"ollama's server must be started with these variables. {how}"
    return "\n".join([*_wrapped(text, ""), *(f"  {step}" for step in steps)])


def _wrapped(text: str, start: str) -> list[str]:
    return textwrap.wrap(
        plain(text),
        max(40, shutil.get_terminal_size().columns),
        initial_indent=start,
        subsequent_indent=" " * len(start),
        break_on_hyphens=False,
        break_long_words=False,
    )
