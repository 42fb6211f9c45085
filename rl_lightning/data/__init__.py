"""From envs to minibatches: the collector, replay buffers and the IterableDatasets."""
