"""Random scenarios: valid ones give RAES's plan, and damaged ones get RAES's verdict."""

import json
import re
from pathlib import Path
from random import Random

import scenarios
from lane import Lane, Product, require
from oracle import Planner, Refused, same_plan

# Why we may refuse a scenario that RAES plans. docs/scenarios.md lists these.
STRICTER = re.compile(r"error\[sdl\.unbuildable\]|name a compute node")


def run(lane: Lane) -> None:
    product = lane.product()
    planner = Planner(product)
    for seed in lane.seeds:
        random = Random(seed)
        sample = scenarios.sample(random)
        with lane.check(f"random scenario, seed {seed}"):
            path = sample.write(lane.folder(), random)
            words = [f"--var={name}={value}" for name, value in sample.arguments.items()]
            same_plan(product.plan(path, *words), planner.plan(path, sample.arguments))
        with lane.check(f"damaged scenario, seed {seed}"):
            scenarios.damage(sample, random)
            same_verdict(product, planner, sample.write(lane.folder(), random))


def same_verdict(product: Product, planner: Planner, path: Path) -> None:
    done = product.run("plan", path, "--json", "--reveal", codes=(0, 1, 2))
    try:
        theirs = planner.plan(path)
    except Refused as refusal:
        noticed = done.returncode == 2 or "RAES refuses" in done.stderr
        require(noticed, f"we read in silence what RAES refuses: {refusal}")
        return
    require("RAES refuses" not in done.stderr, f"RAES does not refuse this:\n{done.stderr}")
    if done.returncode == 2:
        require(STRICTER.search(done.stdout + done.stderr), f"RAES plans this:\n{done.stderr}")
    else:
        same_plan(json.loads(done.stdout), theirs)
