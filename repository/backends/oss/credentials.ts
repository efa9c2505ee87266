import { Gate, lazyPackage, unavailable } from '../../../core/index.js';
import { TransientError } from '../retry.js';

const sdkChain = lazyPackage<typeof import('@aws-sdk/credential-provider-node')>('@aws-sdk/credential-provider-node');

/** A credential helper may wait for somebody to touch a key. */
const CHAIN_LIMIT_MS = 60_000;

export interface Credentials {
  accessKeyId: string;
  secretAccessKey: string;
  sessionToken?: string;
}

export type CredentialSource = () => Promise<Credentials>;

/** The AWS SDK's chain, which renews what expires. Its first link, the environment, is read without loading it. */
export function defaultCredentials(region: string, profile: string | undefined): CredentialSource {
  const { AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN } = process.env;
  if (!profile && AWS_ACCESS_KEY_ID && AWS_SECRET_ACCESS_KEY) {
    return async () => ({
      accessKeyId: AWS_ACCESS_KEY_ID.trim(),
      secretAccessKey: AWS_SECRET_ACCESS_KEY.trim(),
      sessionToken: AWS_SESSION_TOKEN?.trim() || undefined,
    });
  }
  let chain: CredentialSource | undefined;
  return async () => {
    silenceSdkVersionWarning();
    chain ??= sdkChain().defaultProvider({ profile, clientConfig: { region } });
    const answered = new Gate();
    const answer = chain();
    void Promise.allSettled([answer]).then(() => answered.open());
    if (!(await answered.wait(CHAIN_LIMIT_MS))) {
      // The chain would give every later caller the same promise.
      chain = undefined;
      const message = `The search for S3 credentials did not end within ${CHAIN_LIMIT_MS / 1000} s.`;
      throw unavailable('s3-no-credentials', message, "Check the AWS profile's credential_process, or log in again.");
    }
    try {
      return await answer;
    } catch {
      // The chain's own message may quote a credential helper's output.
      const failure = unavailable(
        's3-no-credentials',
        `No S3 credentials were found${profile ? ` for the profile ${profile}` : ''}.`,
        'Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, log in to an AWS profile, or give this machine a role.',
      );
      throw new TransientError(failure, 2);
    }
  };
}

/** The SDK tells each user of Node 20 about its own future releases, on stderr. */
export function silenceSdkVersionWarning(): void {
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true';
}
