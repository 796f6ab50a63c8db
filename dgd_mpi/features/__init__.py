"""The feature space that all agents share: kernels, feature maps, input transforms and whitening."""
