"""Classifiers that predict from a transition-state guess whether its saddle search converges."""
