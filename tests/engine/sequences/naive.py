"""Each source's probability of a whole sequence, by enumerating what could have generated it."""

from collections import defaultdict
from itertools import pairwise, product

import numpy as np
from scipy.special import gammaln, logsumexp


def urn(tokens, symbols, alpha):
    counts = np.bincount(np.array(tokens, int), minlength=symbols)
    each = gammaln(counts + alpha) - gammaln(alpha)
    return each.sum() + gammaln(symbols * alpha) - gammaln(len(tokens) + symbols * alpha)


def ngram(tokens, symbols, order, alpha):
    after = defaultdict(list)
    for t in range(order, len(tokens)):
        after[tuple(tokens[t - order : t])].append(tokens[t])
    first = -min(order, len(tokens)) * np.log(symbols)
    return first + sum(urn(each, symbols, alpha) for each in after.values())


def context_tree(tokens, symbols, depth, alpha):
    padded = np.r_[np.zeros(depth, int), tokens].astype(int)

    def below(places, level):
        leaf = urn(padded[places], symbols, alpha)
        if level == depth or not len(places):
            return leaf
        back = padded[places - 1 - level]
        split = sum(below(places[back == each], level + 1) for each in range(symbols))
        return np.logaddexp(leaf, split) - np.log(2)

    return below(np.arange(depth, len(padded)), 0)


def segmentations(tokens, symbols, hazard, alpha):
    """Yield the log probability of each, and the length of its last segment."""
    for cuts in product([False, True], repeat=len(tokens) - 1):
        ends = [0, *(1 + np.flatnonzero(cuts)), len(tokens)]
        with np.errstate(divide="ignore"):
            prior = np.log(np.where(cuts, hazard, 1 - hazard)).sum()
        urns = sum(urn(tokens[a:b], symbols, alpha) for a, b in pairwise(ends))
        yield prior + urns, ends[-1] - ends[-2]


def switching(tokens, symbols, hazard, alpha):
    return logsumexp([log for log, _ in segmentations(tokens, symbols, hazard, alpha)])
