"""The workloads that are raced for rows per second. Each contender's process imports this to find its own."""

from benchmarks.corpora import language, photos

WORKLOADS = [language.TOKEN_IDS, language.TEXT, photos.TAR_PHOTOS]
