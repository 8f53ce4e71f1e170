"""Builders and utilities that several test files share."""
