"""Models with memory: HiT-HAR and its baselines. An encoder embeds each window, and an aggregator adds context."""
