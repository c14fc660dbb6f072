"""Tables of nodes and edges: from text to cells, ids, features and labels."""
