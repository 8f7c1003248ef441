import numpy as np
from scipy import stats

from fermiac.mcmc.stream import fill_normal, new_streams, uniform


def test_the_stream_is_xoshiro256_plus_plus():
    def rotate(word, by):
        return (word << by | word >> 64 - by) % 2**64

    stream = new_streams(1, np.random.default_rng(0))[0]
    s = stream[:4].tolist()
    for _ in range(100):
        assert uniform(stream) == ((rotate((s[0] + s[3]) % 2**64, 23) + s[0]) % 2**64 >> 11) / 2**53
        shifted = (s[1] << 17) % 2**64
        s[2] ^= s[0]
        s[3] ^= s[1]
        s[1] ^= s[2]
        s[0] ^= s[3]
        s[2], s[3] = s[2] ^ shifted, rotate(s[3], 45)


def test_normal_draws_are_normal_in_the_body_and_in_both_tails():
    draws = np.empty(4_000_000)
    fill_normal(new_streams(1, np.random.default_rng(0))[0], draws)
    edges = np.r_[-np.inf, np.linspace(-4.4, 4.4, 177), np.inf]
    expected = len(draws) * np.diff(stats.norm.cdf(edges))
    assert stats.chisquare(np.histogram(draws, edges)[0], expected).pvalue > 1e-3
    beyond = np.abs(draws[np.abs(draws) > 3.7])
    assert stats.kstest(beyond, stats.truncnorm(3.7, np.inf).cdf).pvalue > 1e-3
    assert abs(np.corrcoef(draws[1:], draws[:-1])[0, 1]) < 5 / 2000
