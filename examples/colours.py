"""Reduce a photograph to 16 colours: python examples/colours.py [PHOTO]. Needs the plot extra."""

import sys

import numpy as np
from matplotlib.image import imsave
from PIL import Image
from sklearn.datasets import load_sample_image

from gpuclust import KMeans

photo = (
    np.asarray(Image.open(sys.argv[1]).convert("RGB"))
    if sys.argv[1:]
    else load_sample_image("china.jpg")
)
model = KMeans(16, random_state=0).fit(photo.reshape(-1, 3).astype(np.float32))
palette = model.cluster_centers_.round().astype(np.uint8)
imsave("16-colours.png", palette[model.labels_].reshape(photo.shape))
print(f"Wrote 16-colours.png; a pixel is off by {np.sqrt(model.inertia_ / photo.size):.1f} of 255.")
