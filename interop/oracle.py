"""RAES's planner, schemas and models, and what it means for two plans to be the same."""

import json
from functools import cache
from pathlib import Path
from typing import Any

import raes_contracts
from jsonschema import Draft202012Validator
from raes import SDLError
from raes_backend_protocols.manifest import backend_manifest_from_v2_model_with_envelope
from raes_contracts import contracts as models
from raes_contracts.plan_projection import (
    evaluation_plan_model,
    orchestration_plan_model,
    provisioning_plan_model,
)
from raes_contracts.realization_envelope import BackendRealizationEnvelopeModel
from raes_processor.reference import run_reference_processor

from lane import Json, Product, same

PUBLISHED = Path(raes_contracts.__file__).parent / "_corpus"

DOMAINS = {"evaluation": evaluation_plan_model, "orchestration": orchestration_plan_model}

MODELS = {
    "provisioning-plan-v1": models.ProvisioningPlanModel,
    "orchestration-plan-v1": models.OrchestrationPlanModel,
    "evaluation-plan-v1": models.EvaluationPlanModel,
    "runtime-snapshot-v1": models.RuntimeSnapshotEnvelopeModel,
    "realization-envelope-v1": BackendRealizationEnvelopeModel,
    "backend-manifest-v2": models.BackendManifestV2Model,
    "operation-receipt-v1": models.OperationReceiptModel,
    "operation-status-v1": models.OperationStatusModel,
}


class Refused(Exception):
    """RAES finds the scenario invalid, whatever the backend."""


class Planner:
    """RAES's planner, with the manifest and the envelope of one of our backends."""

    def __init__(self, product: Product) -> None:
        self.manifest = backend_manifest_from_v2_model_with_envelope(
            MODELS["backend-manifest-v2"].model_validate(product.json("manifest")),
            MODELS["realization-envelope-v1"].model_validate(product.json("envelope")),
        )

    def plan(self, scenario: Path, parameters: dict[str, Any] | None = None) -> Json:
        provisioning = self.execution_plan(scenario, parameters).provisioning
        return provisioning_plan_model(provisioning).model_dump(mode="json")

    def exercise(self, scenario: Path) -> dict[str, Json]:
        """The evaluation plan and the orchestration plan."""
        whole = self.execution_plan(scenario)
        return {
            domain: model(getattr(whole, domain)).model_dump(mode="json")
            for domain, model in DOMAINS.items()
        }

    def execution_plan(self, scenario: Path, parameters: dict[str, Any] | None = None) -> Any:
        try:
            result = run_reference_processor(scenario, self.manifest, parameters=parameters)
        except (SDLError, ValueError, TypeError, AttributeError) as error:
            raise Refused(repr(error)) from error
        for diagnostic in result.execution_plan.diagnostics:
            if diagnostic.code.startswith("provisioning."):
                raise Refused(diagnostic.message)
        return result.execution_plan


@cache
def schema(contract: str) -> Any:
    (path,) = PUBLISHED.glob(f"schemas/*/{contract}.json")
    return Draft202012Validator(json.loads(path.read_text(encoding="utf-8")))


def validate(contract: str, document: Json) -> None:
    """Raises unless both the published schema and RAES's own model accept the document."""
    schema(contract).validate(document)
    MODELS[contract].model_validate_json(json.dumps(document))


def whole_numbers(document: Json) -> Json:
    """With `2.0` as `2`, which is the same number in RFC 8785 and so in a digest."""

    def number(text: str) -> float:
        return int(float(text)) if float(text).is_integer() else float(text)

    return json.loads(json.dumps(document), parse_float=number)


def same_plan(ours: Json, theirs: Json) -> None:
    """Operations in order, constraints, demands, and authority rows but for a manifest's part."""
    same(ours["operations"], theirs["operations"], "operations")
    same(ours["realization_constraints"], theirs["realization_constraints"], "constraints")
    same(ours["observation_demands"], theirs["observation_demands"], "demands")
    # RAES narrows a variable's bounds to the manifest's, and drops the row if none is left.
    kept = {(row["address"], row["requirement_kind"]) for row in theirs["realization_authority"]}

    def rows(plan: Json) -> list[Json]:
        return [
            row | {"bounds": None} if is_variable_os(row) else row
            for row in plan["realization_authority"]
            if not is_variable_os(row) or (row["address"], row["requirement_kind"]) in kept
        ]

    same(rows(ours), rows(theirs), "authority")


def is_variable_os(row: Json) -> bool:
    return bool(row["mode"] == "constrained" and row["requirement_kind"].startswith("os-"))
