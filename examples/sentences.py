"""Group sentences by meaning: python examples/sentences.py. Needs sentence-transformers."""

from sentence_transformers import SentenceTransformer

from gpuclust import KMeans, sweep

SENTENCES = [
    "My parcel has not arrived yet.",
    "I was charged twice this month.",
    "I cannot log in with my password.",
    "The delivery is a week late.",
    "Please refund the extra charge on my card.",
    "How do I reset my password?",
    "The courier has lost my package.",
    "Why is my bill higher than last month?",
    "My account is locked and I cannot sign in.",
]

embeddings = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(SENTENCES)
best = sweep(KMeans(metric="cosine", random_state=0), embeddings, range(2, 6)).best_
for label, sentence in sorted(zip(best.labels_, SENTENCES, strict=True)):
    print(label, sentence)
