"""A first answer in seconds, from the scan on a quick fit's scores."""

import math

from bayes_stpca._arrays import Data
from bayes_stpca._runtime import numerics
from bayes_stpca._text import bayes_factor
from bayes_stpca.assessment.effects.places import region_sentences
from bayes_stpca.data.terms import Roles
from bayes_stpca.data.units import asked_among
from bayes_stpca.models.base import Model
from bayes_stpca.scan.scanner import Scanner
from bayes_stpca.selection.choice.quick import QuickFit


def quick_scanner(data: Data, model: Model) -> Scanner:
    """The scan of a model's effects, with no posterior. Call it within `numerics`."""
    observations = model.observe(data)
    quick = QuickFit.to_observations(model, observations)
    roles = Roles(model.effects, model.drift, model.adjust)
    return Scanner(observations, roles, quick.scores(observations.data), quick.noise_scales)


def provisional_findings(data: Data, model: Model) -> list[str]:
    """A line on each asked term. It lacks the components' evidence, so it gives no verdict."""
    if not model.effects:
        return []
    findings = []
    with numerics():
        scanner = quick_scanner(data, model)
        for name in asked_among(scanner.observations.data, model.effects):
            value = scanner.log_bayes_factor(name)
            if math.isnan(value):
                findings.append(f"The study's design leaves nothing to test {name} with.")
                continue
            where = "No place stands out yet."
            if regions := scanner.regions(name):
                where = region_sentences(scanner.observations, name, regions[:1])[0]
            findings.append(f"The local Bayes factor of {name} is {bayes_factor(value)}. {where}")
    return findings
