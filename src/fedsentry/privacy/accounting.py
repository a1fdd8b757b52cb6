"""How much noise a run's ε asks for. A site releases one summary, and then takes Poisson-sampled steps."""

import importlib.util
import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

from fedsentry.algorithms import CLIENT_RULES
from fedsentry.errors import FedsentryError
from fedsentry.settings import Settings

UNIT = "one row of one site's data"
# About this much of the budget, counted in 1/σ², goes to the summary.
SUMMARY_SHARE = 0.1
# This much of δ is the chance that a name which one row alone carries gets past its threshold.
NAMES_SHARE = 0.1


def require_accountant() -> None:
    if not importlib.util.find_spec("dp_accounting"):
        raise FedsentryError("Privacy needs its extra. In the project's folder: pip install '.[privacy]'")


@dataclass(frozen=True)
class Terms:
    """All that the accounting depends on. None of it depends on a site's rows."""

    epsilon: float
    delta: float
    sample_rate: float
    steps_a_round: int
    rounds: int

    @classmethod
    def of(cls, settings: Settings) -> Self:
        assert settings.epsilon is not None
        require_accountant()
        rate = 1.0 if CLIENT_RULES[settings.client_rule].full_batch else settings.sample_rate
        return cls(
            settings.epsilon,
            settings.delta,
            rate,
            max(1, round((settings.epochs or 1) / rate)),
            settings.rounds,
        )

    @property
    def steps(self) -> int:
        return self.steps_a_round * self.rounds

    @property
    def noise(self) -> float:
        """The deviation of a step's noise, in clip norms."""
        return _calibrated(self)

    @property
    def summary_noise(self) -> float:
        """The deviation of the summary's noise, in units of its L2 sensitivity."""
        return self.summary_noise_beside(self.noise)

    def spent(self, rounds: int) -> dict[str, Any]:
        """The guarantee of a site that has answered in `rounds` rounds."""
        losses = _losses(self)
        steps = rounds * self.steps_a_round
        found = losses[0].compose(losses[1].self_compose(steps)).get_epsilon_for_delta(self.accounted_delta)
        return {
            "epsilon": float(found),
            "delta": self.delta,
            "unit": UNIT,
            "steps": steps,
            "sample_rate": self.sample_rate,
            "noise_multiplier": self.noise,
            "summary_noise_multiplier": self.summary_noise,
        }

    @property
    def accounted_delta(self) -> float:
        return (1 - NAMES_SHARE) * self.delta

    @property
    def grain(self) -> float:
        """Privacy losses are rounded up to this. The more steps add them up, the finer it has to be."""
        return self.epsilon / max(1000, 50 * math.sqrt(self.steps))

    def summary_noise_beside(self, noise: float) -> float:
        return noise / self.sample_rate * math.sqrt((1 / SUMMARY_SHARE - 1) / self.steps)


@lru_cache(maxsize=16)
def _calibrated(terms: Terms) -> float:
    import dp_accounting as dp

    def run(noise: float) -> dp.DpEvent:
        step = dp.PoissonSampledDpEvent(terms.sample_rate, dp.GaussianDpEvent(noise))
        summary = dp.GaussianDpEvent(terms.summary_noise_beside(noise))
        return dp.ComposedDpEvent([summary, dp.SelfComposedDpEvent(step, terms.steps)])

    # Sampling never helps more than this, so the search can start here.
    least = (
        0.9 * dp.get_sigma_gaussian(terms.epsilon, terms.delta) * terms.sample_rate * math.sqrt(terms.steps)
    )
    return float(
        dp.calibrate_dp_mechanism(
            lambda: dp.pld.PLDAccountant(value_discretization_interval=terms.grain),
            run,
            terms.epsilon,
            terms.accounted_delta,
            dp.LowerEndpointAndGuess(least, 1.5 * least),
            tol=least / 2000,
        )
    )


@lru_cache(maxsize=16)
def _losses(terms: Terms) -> tuple[Any, Any]:
    """The privacy loss distributions of the summary and of one step."""
    from dp_accounting.pld.privacy_loss_distribution import from_gaussian_mechanism

    return (
        from_gaussian_mechanism(terms.summary_noise, value_discretization_interval=terms.grain),
        from_gaussian_mechanism(
            terms.noise, value_discretization_interval=terms.grain, sampling_prob=terms.sample_rate
        ),
    )
