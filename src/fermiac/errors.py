"""What Fermiac raises and warns with."""


class ModelError(ValueError):
    """Wrong input. The message names the variable, the cause and the way out."""


class ParameterError(ModelError):
    """An invalid parameter of a distribution. At a point that a sampler proposed, it is a rejection."""


class TraceError(ModelError):
    """Code that needs the value of a latent, or that cannot be compiled."""


class FitWarning(UserWarning):
    """A result that was returned but should not be trusted as it stands."""
