"""The pod drill: the Helm chart on a real control plane, with pods in network namespaces."""
