"""Convolutions, aggregations and pooling, under PyG's names and with its arguments."""

from gnnreduce.layers._aggregation import (
    Aggregation,
    AttentionalAggregation,
    DegreeScalerAggregation,
    MaxAggregation,
    MeanAggregation,
    MinAggregation,
    MulAggregation,
    MultiAggregation,
    PowerMeanAggregation,
    Set2Set,
    SoftmaxAggregation,
    StdAggregation,
    SumAggregation,
    VarAggregation,
)
from gnnreduce.layers._conv.appnp import APPNP
from gnnreduce.layers._conv.edge import EdgeConv
from gnnreduce.layers._conv.gat import GATConv, GATv2Conv
from gnnreduce.layers._conv.gcn import GCNConv
from gnnreduce.layers._conv.gcn2 import GCN2Conv
from gnnreduce.layers._conv.gin import GINConv, GINEConv
from gnnreduce.layers._conv.pna import PNAConv
from gnnreduce.layers._conv.rgcn import RGCNConv
from gnnreduce.layers._conv.sage import GraphConv, SAGEConv
from gnnreduce.layers._conv.sg import SGConv
from gnnreduce.layers._conv.transformer import TransformerConv
from gnnreduce.layers._passing.message_passing import MessagePassing
from gnnreduce.layers._pool.clusters import avg_pool, avg_pool_x, max_pool, max_pool_x
from gnnreduce.layers._pool.readout import (
    global_add_pool,
    global_max_pool,
    global_mean_pool,
    global_min_pool,
)
from gnnreduce.layers._pool.selection import SAGPooling, TopKPooling

__all__ = [
    "APPNP",
    "Aggregation",
    "AttentionalAggregation",
    "DegreeScalerAggregation",
    "EdgeConv",
    "GATConv",
    "GATv2Conv",
    "GCN2Conv",
    "GCNConv",
    "GINConv",
    "GINEConv",
    "GraphConv",
    "MaxAggregation",
    "MeanAggregation",
    "MessagePassing",
    "MinAggregation",
    "MulAggregation",
    "MultiAggregation",
    "PNAConv",
    "PowerMeanAggregation",
    "RGCNConv",
    "SAGEConv",
    "SAGPooling",
    "SGConv",
    "Set2Set",
    "SoftmaxAggregation",
    "StdAggregation",
    "SumAggregation",
    "TopKPooling",
    "TransformerConv",
    "VarAggregation",
    "avg_pool",
    "avg_pool_x",
    "global_add_pool",
    "global_max_pool",
    "global_mean_pool",
    "global_min_pool",
    "max_pool",
    "max_pool_x",
]
