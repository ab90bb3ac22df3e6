"""Sources that draw a fresh rule for every sequence: n-grams, context trees and switching."""
