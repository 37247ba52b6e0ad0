"""How the objects of each library become data, and data becomes those objects again."""
