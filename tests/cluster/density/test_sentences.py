"""Topics among real sentence embeddings. Skipped without sentence-transformers and its model."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from gpuclust import HDBSCAN

TOPICS = [
    """Simmer the onions in butter until they are soft.
    Knead the dough and let it rise for an hour.
    Season the soup with salt and fresh thyme.
    Roast the chicken until its skin is crisp.
    Whisk the eggs with sugar and fold in the flour.
    Boil the pasta in plenty of salted water.
    Fry the garlic in olive oil and add the tomatoes.
    Bake the cake for forty minutes in a hot oven.
    Marinate the fish in lemon juice before grilling it.
    Stir the sauce over a low heat until it thickens.
    Chop the carrots and add them to the stew.
    Serve the rice with steamed vegetables and soy sauce.""",
    """The striker scored twice in the second half.
    Their goalkeeper saved a penalty in the last minute.
    The referee sent off a defender for a late tackle.
    The team won the league with three matches to spare.
    A header from a corner kick levelled the score.
    The coach substituted his captain at half time.
    The cup final went to a penalty shootout.
    Fans cheered as the winger curled in a free kick.
    The club signed a midfielder before the new season.
    The goal was ruled out for offside.
    The visitors lost the match two goals to one.
    The football team was relegated after a home defeat.""",
    """The central bank raised interest rates again.
    Shares fell sharply as investors feared a recession.
    Inflation has eaten into household savings.
    Bond yields climbed to their highest in a decade.
    The stock market rallied on strong quarterly earnings.
    The currency weakened against the dollar.
    Banks have tightened their lending to businesses.
    The fund sold its shares and bought government bonds.
    Economists expect slower growth and rising prices.
    Mortgage rates rose after the bank's decision.
    Traders bet on a cut in interest rates.
    The company's profits disappointed its investors.""",
    """The telescope found a planet around a distant star.
    A black hole lies at the centre of our galaxy.
    The probe sent back pictures of Jupiter's moons.
    A supernova briefly outshone its whole galaxy.
    Astronomers measured the orbit of the comet.
    The rings of Saturn are made mostly of ice.
    Light from that nebula took centuries to reach Earth.
    The Sun will swell into a red giant star.
    An asteroid passed between the Earth and the Moon.
    Neutron stars spin hundreds of times a second.
    Galaxies drift apart as the universe expands.
    Mars and Venus orbit the Sun on either side of Earth.""",
]


@pytest.mark.filterwarnings("ignore")
def test_topics_are_found_among_junk_vectors():
    encoder = pytest.importorskip("sentence_transformers").SentenceTransformer
    sentences = [line.strip() for topic in TOPICS for line in topic.splitlines()]
    embeddings = encoder("sentence-transformers/all-MiniLM-L6-v2").encode(sentences)
    junk = np.random.default_rng(0).standard_normal((16, embeddings.shape[1]), np.float32)
    truth = np.r_[np.repeat(np.arange(4), 12), [-1] * len(junk)]
    labels = HDBSCAN(5, 3, metric="cosine").fit_predict(np.r_[embeddings, junk])
    assert np.all(labels[truth < 0] == -1)
    assert adjusted_rand_score(truth, labels) > 0.9
