import numpy as np
import polars as pl

import evenfed


def drawn(seed, rows=30, client="new", shift=0.0, slope=0.0, bend=0.0):
    """A client whose number is 2a + b plus its own terms, and whose class is that number's sign."""
    random = np.random.default_rng(seed)
    a, b, noise = random.standard_normal((3, rows))
    y = (2 + slope) * a + b + bend * np.abs(b) + shift + 0.5 * noise
    columns = {"a": a, "b": b, "ward": random.choice(["east", "west"], rows), "y": y}
    return pl.DataFrame({"site": [client] * rows, **columns, "sick": np.where(y > 0, "yes", "no")})


def members(**terms):
    return pl.concat(drawn(seed, 80, f"site {seed}", **terms) for seed in range(6))


def trained(table, target="y", **options):
    other = "sick" if target == "y" else "y"
    return evenfed.train(table, client="site", target=target, drop=other, threads=1, **options)
