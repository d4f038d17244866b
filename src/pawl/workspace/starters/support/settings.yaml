embeddings:
  # Small (90 MB) and English, so it ranks Chinese badly. Remove this section for the multilingual default.
  embedded: {source: Xenova/all-MiniLM-L6-v2, max_tokens: 256}
