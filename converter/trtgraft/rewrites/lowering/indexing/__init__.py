"""Operators that select, sort or scatter by the values of their data."""

from trtgraft.rewrites.lowering.indexing import compaction, nms, scatters, topk, unique

RULES = (*compaction.RULES, *nms.RULES, *scatters.RULES, *topk.RULES, *unique.RULES)
