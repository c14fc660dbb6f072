"""Predicts purchases from what was bought before them, with sampled batches. It imports only PyG.

Its loader needs pyg-lib, so start it as `gnnreduce run examples/temporal_links.py`.
"""

import torch
from torch_geometric.data import HeteroData
from torch_geometric.loader import LinkNeighborLoader
from torch_geometric.nn import GraphSAGE, to_hetero

BUYS, GENRES = ("user", "buys", "item"), 8


def shop(users: int) -> HeteroData:
    """Each user buys from one genre, which only the items show."""
    data, buyers = HeteroData(), torch.randint(users, (12 * users,))
    data["user"].x, data["item"].x = torch.ones(users, GENRES), torch.eye(GENRES).repeat(25, 1)
    items = torch.randint(25, buyers.shape) * GENRES + buyers % GENRES
    purchases, times = torch.stack([buyers, items]), torch.randperm(len(buyers))
    data[BUYS].update({"edge_index": purchases, "time": times})
    data["item", "bought_by", "user"].update({"edge_index": purchases.flip(0), "time": times})
    return data


def main(users: int = 1000, epochs: int = 3) -> float:
    """Returns how often a late purchase scores above a random item."""
    torch.manual_seed(0)
    data = shop(users)

    def loader(chosen: torch.Tensor) -> LinkNeighborLoader:
        return LinkNeighborLoader(
            data,
            num_neighbors=[5, 5],
            edge_label_index=(BUYS, data[BUYS].edge_index[:, chosen]),
            edge_label_time=data[BUYS].time[chosen] - 1,  # A purchase must not see itself.
            time_attr="time",
            temporal_strategy="last",
            neg_sampling="triplet",
            batch_size=128,
            shuffle=True,
        )

    model = to_hetero(GraphSAGE(GENRES, 32, num_layers=2), data.metadata())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    def margins(batch: HeteroData) -> torch.Tensor:
        out, item = model(batch.x_dict, batch.edge_index_dict), batch["item"]
        bought, other = out["item"][item.dst_pos_index], out["item"][item.dst_neg_index]
        return (out["user"][batch["user"].src_index] * (bought - other)).sum(1)

    is_early = data[BUYS].time < 0.8 * data[BUYS].num_edges
    train = loader(is_early)
    for _ in range(epochs):
        for batch in train:
            optimizer.zero_grad()
            torch.nn.functional.softplus(-margins(batch)).mean().backward()
            optimizer.step()
    share = torch.cat([margins(batch) > 0 for batch in loader(~is_early)]).float().mean().item()
    print(f"{share:.0%} of the late purchases score above a random item.")
    return share


if __name__ == "__main__":
    main()
