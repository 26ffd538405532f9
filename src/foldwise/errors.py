"""What foldwise raises when the cause lies in the user's data or settings."""


class FoldwiseError(ValueError):
    """A problem the user can mend. The message names the cause and the remedy."""


class FitError(FoldwiseError):
    """A model that diverged or did not converge, and so has no result."""


class TimeLimitError(FitError):
    """A fit that its progress callback stopped, as the time limit had passed."""


class FoldwiseWarning(UserWarning):
    """Something about the data that the user should know, though the result stands."""
