"""Finds unsafe handling of shared configuration and canonical files in test source."""
