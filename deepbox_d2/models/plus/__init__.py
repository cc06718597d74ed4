"""DeepBox+: a reranker that also refines boxes."""
