"""A stand-in for the module that MLX's Python tests import."""

import unittest

MLXTestCase = unittest.TestCase
MLXTestRunner = unittest.main
