"""Tests of users' own experiments."""
