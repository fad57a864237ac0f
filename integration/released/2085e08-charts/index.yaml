apiVersion: v1
entries:
  shop:
  - apiVersion: v2
    created: "2027-01-01T01:39:37.393297552Z"
    digest: b051a4d12835a9d20f76a3a04ab1fa0f22965de55f11f80ae279e985f8a49788
    name: shop
    urls:
    - shop-1.0.0.tgz
    version: 1.0.0
generated: "2027-01-01T01:39:37.392935874Z"
