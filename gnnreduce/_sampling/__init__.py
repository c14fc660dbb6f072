"""Draws neighbourhoods of nodes, subgraphs, walks, matchings and parts."""

# ruff: noqa: F401
from gnnreduce._sampling.arrays import as_numbers, new_seed
from gnnreduce._sampling.incoming import Incoming, Sample, build_plan_ahead, take_rows
from gnnreduce._sampling.partition import cut, metis
from gnnreduce._sampling.sampler import (
    EVERY_EDGE,
    STRATEGIES,
    DrawnEdges,
    DrawnNodes,
    Kind,
    Relation,
    draw,
)
from gnnreduce._sampling.subgraphs import Subgraph, draw_by_budget, ego_graphs, induce
from gnnreduce._sampling.walking import fake_walks, graclus_cluster, walks
