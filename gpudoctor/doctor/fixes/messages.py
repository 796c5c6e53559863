"""The fix of a row of the catalogue of messages, as commands for this machine."""

from gpudoctor.doctor.fixes import python_packages, remedies, system_packages
from gpudoctor.doctor.fixes.python_installers import Install, command
from gpudoctor.doctor.queries.frameworks.extensions import installed
from gpudoctor.doctor.queries.frameworks.frameworks import Framework
from gpudoctor.doctor.queries.programs.explanations import Explanation
from gpudoctor.doctor.queries.programs.message_facts import framework
from gpudoctor.messages import catalogue
from gpudoctor.model.finding import Fix
from gpudoctor.model.python import Build, Python
from gpudoctor.model.snapshot import Snapshot


def fix_for(explanation: Explanation, machine: Snapshot | None) -> Fix:
    """Give only the words for another machine, whose shell and packages are not known."""
    advice = explanation.advice
    text = explanation.say(advice.fix or explanation.message.fix)
    if advice is explanation.message and explanation.message.kind == "consequence":
        return Fix(next=text or None)
    if not machine:
        return Fix(text=text)
    if advice.rebuild and (found := framework(machine, advice.rebuild)) and found.best_api:
        return python_packages.replace(found, text)
    python = machine.facts(Python)
    # A log is not from a Python that has no GPU code at all.
    if advice.pip and python and (python.builds or installed(machine) or not machine.pasted):
        read_only = any(build.read_only for build in python.builds.values())
        owner = Framework("", Build(read_only=read_only), python, machine)
        return python_packages.commands(owner, text, Install(advice.pip))
    commands = [
        catalogue.fill(line, lambda name: command(machine, [explanation.facts(name) or ""]))
        for line in advice.commands
        if _is_safe(explanation, line)
    ]
    if advice.install:
        commands += system_packages.install(machine, system_packages.PACKAGES[advice.install])
    env: dict[str, str | None] = {
        explanation.say(name): None for name in advice.unset if _is_safe(explanation, name)
    }
    env |= {
        explanation.say(name): explanation.say(value)
        for name, value in advice.env.items()
        if _is_safe(explanation, name + value)
    }
    return remedies.fix(machine, text, commands, env)


def _is_safe(explanation: Explanation, text: str) -> bool:
    """Tell whether each fact in it is known, and could not be taken for an option."""
    values = (explanation.facts(found["name"]) for found in catalogue.PLACEHOLDER.finditer(text))
    return all(value and not value.startswith("-") for value in values)
