"""Evaluation and orchestration plans: against those that RAES made, and against RAES itself."""

import json
import re
from pathlib import Path
from random import Random

import random_exercises
from corpus import load
from lane import Json, Lane, Product, require, same
from oracle import DOMAINS, Planner, Refused, validate, whole_numbers

# Why we may refuse an exercise that RAES plans. docs/scenarios.md lists these.
STRICTER = re.compile(
    r"error\[sdl\.(unbuildable|unsupported)\]|name a compute node|a step of type `\w+` has no"
    r"|window never opens|threshold cannot be met|is not a name with a value|it cannot be empty"
)
# RAES takes a second for one exercise and its edit.
SEEDS_FOR_EACH_EXERCISE = 6


def plans(product: Product, scenario: Path, *words: str) -> dict[str, Json]:
    return {domain: product.plan(scenario, "--domain", domain, *words) for domain in DOMAINS}


def same_plans(ours: dict[str, Json], theirs: dict[str, Json]) -> None:
    for domain in DOMAINS:
        same(whole_numbers(ours[domain]), whole_numbers(theirs[domain]), domain)


def run_recorded(lane: Lane) -> None:
    if lane.corpus is None:
        return
    folder = lane.corpus.parent / "exercises"
    digests = load(folder / "plans/digests.json")
    names = sorted(path.name.split(".")[0] for path in folder.glob("plans/*.evaluation.json"))
    require(set(digests) < set(names), "the corpus lacks some plans of exercises")
    product = lane.product()
    for name in names:
        scenario = (lane.corpus / "scenarios" if name in digests else folder) / f"{name}.sdl.yaml"
        with lane.check(f"the exercise of {name}"):
            # This also reads the exercise as a run would.
            product.run("validate", scenario)
            ours = plans(product, scenario)
            same_plans(ours, {it: load(folder / f"plans/{name}.{it}.json") for it in DOMAINS})
            for domain, plan in ours.items():
                validate(f"{domain}-plan-v1", plan)
                if name in digests:
                    printed = product.run("digest", lane.file("plan.json", json.dumps(plan))).stdout
                    same(printed.strip(), digests[name][domain]["runtime_plan_digest"], "digest")


def run_sampled(lane: Lane) -> None:
    product = lane.product()
    planner = Planner(product)
    for seed in lane.seeds[::SEEDS_FOR_EACH_EXERCISE]:
        random = Random(seed)
        sample = random_exercises.sample(random)
        with lane.check(f"random exercise, seed {seed}"):
            path = sample.write(lane.folder(), random)
            same_plans(plans(product, path), planner.exercise(path))
        with lane.check(f"edited exercise, seed {seed}"):
            random_exercises.edit(sample, random)
            same_verdict(product, planner, sample.write(lane.folder(), random))


def same_verdict(product: Product, planner: Planner, path: Path) -> None:
    done = product.run("validate", path, codes=(0, 1, 2))
    said = done.stdout + done.stderr
    try:
        theirs = planner.exercise(path)
    except Refused as refusal:
        noticed = done.returncode != 0 or "RAES refuses" in said
        require(noticed, f"we read in silence what RAES refuses: {refusal}")
        return
    require("RAES refuses" not in said, f"RAES does not refuse this:\n{said}")
    if done.returncode != 0:
        require(STRICTER.search(said), f"RAES plans this:\n{said}")
    else:
        same_plans(plans(product, path), theirs)
