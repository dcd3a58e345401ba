"""Questions about a program's branches."""

from ..program import Program, Step


def is_polling(program: Program, load: Step) -> bool:
    """Whether a load is in a loop that only waits: one with no store or barrier."""
    position = {step: index for index, step in enumerate(program.steps)}
    for end, step in enumerate(program.steps[position[load] :], position[load]):
        if step.target and position[step.target] <= position[load]:
            body = program.steps[position[step.target] : end]
            if not any(each.statement.opcode.startswith(("st.", "bar")) for each in body):
                return True
    return False


def are_alternatives(first: Step, second: Step) -> bool:
    """Whether two steps are in different arms of a branch, which may run in either order."""
    start, goal = sorted((first, second), key=lambda step: step.order)
    pending, seen = [start], {start}
    while pending:
        step = pending.pop()
        for successor in step.successors:
            if step.order < successor.order <= goal.order and successor not in seen:
                seen.add(successor)
                pending.append(successor)
    return goal not in seen
