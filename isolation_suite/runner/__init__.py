"""Run shape in, observation out."""
