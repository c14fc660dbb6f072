import pytest


@pytest.fixture(autouse=True)
def no_downloads(tmp_path, monkeypatch):
    """Gives each test an empty cache, and a downloader that fails as it would offline."""

    def offline(url, folder, log):
        raise OSError("network is unreachable")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user cache"))
    monkeypatch.setenv("GNNREDUCE_DATA", str(tmp_path / "cache"))
    monkeypatch.setattr("gnnreduce.datasets._named.download_url", offline)


@pytest.fixture(scope="session")
def write(tmp_path_factory):
    """Saves text or bytes in a new folder and returns the path."""

    def save(content, name="edges.csv"):
        path = tmp_path_factory.mktemp("files") / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture(scope="session")
def edges_of():
    """The edges under the user's ids: a dict from (source, target) to the weight or None."""

    def edges(data):
        ends = [(data.node_ids[a], data.node_ids[b]) for a, b in data.edge_index.T.tolist()]
        assert len(set(ends)) == len(ends)
        weights = [None] * len(ends) if data.edge_weight is None else data.edge_weight.tolist()
        return dict(zip(ends, weights, strict=True))

    return edges
