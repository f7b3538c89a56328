"""Find the busy places among GPS fixes: python examples/places.py [fixes.csv].

The file has the columns latitude and longitude, in degrees. Without one, the fixes are made up:
three squares, a street, and stray ones all over the town.
"""

import sys

import numpy as np
import polars as pl

from gpuclust import DBSCAN, HDBSCAN

EARTH_RADIUS = 6_371_000  # metres


def made_up_fixes():
    rng = np.random.default_rng(0)
    squares = [[48.8584, 2.2945], [48.8530, 2.3499], [48.8867, 2.3431]]
    crowds = [rng.normal(square, 0.0004, (3000, 2)) for square in squares]
    street = np.linspace([48.8738, 2.2950], [48.8656, 2.3212], 6000)
    strays = rng.uniform([48.82, 2.25], [48.90, 2.42], (1500, 2))
    return np.concatenate([*crowds, rng.normal(street, 0.0001), strays])


if len(sys.argv) > 1:
    degrees = pl.read_csv(sys.argv[1]).select("latitude", "longitude").drop_nulls().to_numpy()
else:
    degrees = made_up_fixes()
fixes = np.radians(degrees)

# A busy place has 20 fixes within 50 metres.
places = DBSCAN(50 / EARTH_RADIUS, min_samples=20, metric="haversine").fit(fixes)
print(f"DBSCAN: {places.labels_.max() + 1} places, {np.mean(places.labels_ < 0):.0%} noise")

# HDBSCAN needs no distance, only the size of the smallest place.
hierarchy = HDBSCAN(200, 20, metric="haversine", store_centers="medoid").fit(fixes)
print(f"HDBSCAN: {hierarchy.labels_.max() + 1} places, {np.mean(hierarchy.labels_ < 0):.0%} noise")
for label, (latitude, longitude) in enumerate(np.degrees(hierarchy.medoids_)):
    print(f"{np.sum(hierarchy.labels_ == label):6} fixes around {latitude:.4f}, {longitude:.4f}")
