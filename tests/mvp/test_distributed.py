"""Two gloo ranks must give the gradients of one rank with the joint batch."""

from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from mvp.objectives import OBJECTIVES
from tests.mvp.objectives.cases import batch, build, gradients

# Three samples a rank cut through a couple of time-equivariant and through a video of mvp-centred.
COUNT = 6
CASES = {name: (name, {}) for name in OBJECTIVES} | {
    "mvp-centred": ("mvp-centred", {"samples_per_video": 2}),
    "both-losses": ("mvp-centred", {"samples_per_video": 6, "centring": 0.5, "plain_weight": 0.5}),
    "stop-gradient": ("mvp", {"stop_gradient": True, "targets": "attention"}),
    "constcl": ("constcl", {"region_weight": 1.0}),
}


def run_rank(rank, folder):
    torch.set_num_threads(1)
    address = (folder / "rendezvous").as_uri()
    dist.init_process_group("gloo", address, timedelta(seconds=120), world_size=2, rank=rank)
    results = {}
    for case, (name, options) in CASES.items():
        objective = build(name, **options)
        clips, targets = batch(objective, COUNT)
        model = DistributedDataParallel(objective)
        for _ in range(2):  # an unused weight shows only in the second step
            model.zero_grad()
            step = model(clips.chunk(2)[rank], {key: value.chunk(2)[rank] for key, value in targets.items()})
            step.loss.backward()
        found = {key: weight.grad for key, weight in objective.named_parameters() if weight.requires_grad}
        results[case] = found, {"loss": step.loss.detach(), **step.metrics}
    torch.save(results, folder / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torch.multiprocessing.spawn(run_rank, (folder,), nprocs=2)
    return [torch.load(folder / f"{rank}.pt", weights_only=True) for rank in range(2)]


@pytest.mark.parametrize("case", CASES)
def test_two_ranks_equal_one_with_the_joint_batch(case, ranks):
    name, options = CASES[case]
    objective = build(name, **options)
    step = objective(*batch(objective, COUNT))
    expected = gradients(objective, step.loss)
    (first_gradients, first), (second_gradients, second) = (results[case] for results in ranks)
    for found in (first_gradients, second_gradients):
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=2e-6)
    averaged = {key: (first[key] + second[key]) / 2 for key in first}
    torch.testing.assert_close(averaged, {"loss": step.loss.detach(), **step.metrics})
