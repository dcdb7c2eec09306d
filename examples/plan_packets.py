"""Plan packet lengths for your own features: here, 20 principal components of the 8x8 digits."""

from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

import hil

digits = load_digits()
features = PCA(20, random_state=0).fit_transform(digits.data)

for snr_db in (2, 5, 10):
    plan = hil.plan(features=features, labels=digits.target, snr_db=snr_db, deadline_ms=1)
    best, urllc = plan.best, plan.urllc
    print(
        f"{snr_db} dB: {best.views} x {best.packet_length} uses give {best.accuracy:.1%}; "
        f"the URLLC rule gives {urllc.accuracy:.1%}"
    )
