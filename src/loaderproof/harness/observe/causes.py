"""Names the cause of a stalled trial, as ``loaderproof why`` does."""

from loaderproof.harness.observe.tree import Tree
from loaderproof.why import diagnosing, telling

_WATCH_SECONDS = 0.5  # the keeper has watched for long enough to know that it hangs


def of_stall(tree: Tree) -> tuple[str, str]:
    """Its name, and the words. Both are empty if the trainer has ended meanwhile."""
    if not (root := tree.trainer and tree.proc.stat(tree.trainer)):
        return "", ""
    try:
        found = diagnosing.diagnose(tree.proc, root, seconds=_WATCH_SECONDS, trainer=tree.host)
    except diagnosing.NoJobError:
        return "", ""
    return found.cause, telling.cause_of_hang(found)
